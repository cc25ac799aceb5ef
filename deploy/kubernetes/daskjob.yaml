apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: daskcluster
spec:
  job:
    spec:
      restartPolicy: Never
      securityContext: &owner {runAsUser: 1000, runAsNonRoot: true, fsGroup: 1000}
      volumes: &volumes
        - name: certs
          secret: {secretName: daskcluster-tls, defaultMode: 288}  # 0440
      containers:
        - name: job
          image: &image daskcluster  # where you pushed it
          # The cluster is deleted when the job ends, so everything goes to the object store.
          args:
            - daskcluster
            - fit
            - s3://my-bucket/vectors/
            - --n-clusters=1000
            - --checkpoint=s3://my-bucket/results/checkpoint.npz
            - --model=s3://my-bucket/results/model.npz
            - --labels=s3://my-bucket/results/labels/
            - --overwrite
          volumeMounts: &mounts
            - {name: certs, mountPath: /certs, readOnly: true}
          envFrom: &storage
            - secretRef: {name: daskcluster-storage, optional: true}
          env: &tls
            # The operator would otherwise give a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://daskcluster-scheduler:8786"}
            - {name: DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH, value: "10"}
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 300s}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /certs/ca.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT, value: /certs/scheduler.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY, value: /certs/scheduler.key}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT, value: /certs/worker.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY, value: /certs/worker.key}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /certs/client.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /certs/client.key}
          resources:
            requests: {cpu: "2", memory: 4Gi}
  cluster:
    spec:
      scheduler:
        spec:
          securityContext: *owner
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --protocol=tls, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
              ports:
                - {name: tcp-comm, containerPort: 8786}
              volumeMounts: *mounts
              env: *tls
              resources:
                requests: {cpu: "1", memory: 2Gi}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: daskcluster
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
      worker:
        replicas: 4
        spec:
          securityContext: *owner
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name=$(DASK_WORKER_NAME), --nthreads=4, --memory-limit=8GiB, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
              volumeMounts: *mounts
              envFrom: *storage
              env: *tls
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {memory: 8Gi}
