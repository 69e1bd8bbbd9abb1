"""The stages of the federate pipeline. `hushtune upgrade` generates this file."""

from tasks.common import stage_task

ingest = stage_task("ingest", "Each site reads its own file, and keeps a snapshot.")
assign = stage_task("assign", "Without labels, group the sites whose texts are alike.")
contrast = stage_task("contrast", "Each site's own task, averaged with its nearest sites.")
report = stage_task("report", "A model for each site, its score, and who was grouped with whom.")
