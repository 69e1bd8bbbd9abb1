# To register these with your Prefect server, from the workspace: prefect --no-prompt deploy --all
name: hushtune
prefect-version: 3.9.8

# With no pull step the worker runs in this folder, on the vault's host. No code or data is uploaded.
build: null
push: null
pull: null

deployments:
  - name: weekly
    description: Reruns what has changed. It spends only what someone approved with `hushtune approve`.
    entrypoint: flows/preferences.py:preferences
    parameters:
      workspace: .
    concurrency_limit: 1
    schedules:
      - cron: "0 3 * * 1"
        timezone: UTC
        active: false
    work_pool:
      name: hushtune

  - name: weekly-gpu
    description: The same, for a pool whose worker has a GPU. It fails rather than use the CPU.
    entrypoint: flows/preferences.py:preferences
    parameters:
      workspace: .
    concurrency_limit: 1
    schedules:
      - cron: "0 3 * * 1"
        timezone: UTC
        active: false
    work_pool:
      name: hushtune
      work_queue_name: gpu
      job_variables:
        env:
          HUSHTUNE_DEVICE: cuda
