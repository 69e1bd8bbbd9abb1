# To register these with your Prefect server, from the workspace: prefect --no-prompt deploy --all
name: hushtune
prefect-version: 3.9.8

# With no pull step the worker runs in this folder, on the vault's host. No code or data is uploaded.
build: null
push: null
pull: null

deployments:
  - name: weekly
    entrypoint: flows/text.py:text
    description: Reruns what has changed. It spends only what someone approved with `hushtune approve`.
    parameters:
      workspace: .
    concurrency_limit: 1
    schedules:
      - cron: "0 3 * * 1"
        timezone: UTC
        active: false
    work_pool:
      name: hushtune
