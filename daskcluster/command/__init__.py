"""The `daskcluster` command. Heavy libraries are imported only once a command runs."""
