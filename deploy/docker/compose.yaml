name: daskcluster

x-member: &member
  image: daskcluster
  build: {context: ../.., dockerfile: deploy/docker/Dockerfile}
  user: "${OWNER:-1000:1000}"  # of ./certs and ./data
  working_dir: /data
  volumes: ["./certs:/certs:ro", "./data:/data"]
  environment:
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786
    DASK_TEMPORARY_DIRECTORY: /tmp
    DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH: "10"
    DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
    DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /certs/ca.pem
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /certs/scheduler.pem
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /certs/scheduler.key
    DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /certs/worker.pem
    DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /certs/worker.key
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /certs/client.pem
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /certs/client.key

services:
  scheduler:
    <<: *member
    command: dask scheduler --protocol tls --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0

  worker:
    <<: *member
    command: dask worker --nthreads 2 --memory-limit 4GB --no-dashboard --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    restart: unless-stopped
    deploy: {replicas: 2}

  daskcluster:
    <<: *member
    entrypoint: daskcluster
    profiles: [client]
