"""The parts of the reader of delimited text, which `readers.text` assembles."""
