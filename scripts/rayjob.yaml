# MLPerf's model on two nodes of 8 GPUs, under KubeRay: kubectl apply -f scripts/rayjob.yaml
# This has not been run on Kubernetes, and its sizes are estimates. See docs/clusters.md.
#
# Replace IMAGE with one that has `pip install ".[cluster,mlperf]"` of this project, and BUCKET with yours.
# The secret `s3-access` holds AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_DEFAULT_REGION.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: criteo-mlperf
spec:
  # With resume=true, a new cluster after the loss of the head goes on from the last checkpoint.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  entrypoint: >-
    ranking train experiment=mlperf_dcn_v2 data=npy data.train=s3://BUCKET/criteo
    cluster.num_workers=16 cluster.use_gpu=true
    run_dir=s3://BUCKET/runs/mlperf resume=true
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "600"
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:  # KubeRay 1.6 or newer
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # so that only the driver runs here
      template:
        spec:
          # For the last save, where the default is 30. `ranking plan` estimates how long one takes.
          terminationGracePeriodSeconds: 600
          containers:
            - name: head
              image: IMAGE
              lifecycle:
                # Kubernetes signals only Ray, so this tells the run to save, and waits for it.
                # After `ray job stop`, KubeRay would take the job for complete, and not try again.
                preStop:
                  exec:
                    command:
                      - python
                      - -c
                      - |
                        import psutil
                        from ray.job_submission import JobSubmissionClient
                        for job in JobSubmissionClient("http://127.0.0.1:8265").list_jobs():
                            if job.submission_id and job.status == "RUNNING" and job.driver_info:
                                driver = psutil.Process(int(job.driver_info.pid))
                                driver.terminate()
                                driver.wait()
              envFrom:
                - secretRef:
                    name: s3-access
              resources:
                limits: { cpu: "8", memory: 32Gi }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: 600
            containers:
              - name: worker
                image: IMAGE
                lifecycle:
                  preStop:  # keeps Ray up until this pod's workers have saved and ended
                    exec:
                      command:
                        - sh
                        - -c
                        - while grep -qs '^ray::RayTrainWorker' /proc/[0-9]*/cmdline; do sleep 1; done
                envFrom:
                  - secretRef:
                      name: s3-access
                resources:
                  limits: { cpu: "90", memory: 512Gi, nvidia.com/gpu: "8" }
