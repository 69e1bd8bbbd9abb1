"""The stages of the federate pipeline. `hushtune upgrade` generates this file."""

from tasks.common import stage_task

ingest = stage_task(
    "ingest",
    "Unprotected (full without a budget): each site reads its own file, and keeps a snapshot. Private "
    "(heads, full): each site reads its own file, and keeps a snapshot.",
)
assign = stage_task(
    "assign",
    "Unprotected (full without a budget): warm up without labels or noise, averaging within groups of sites."
    " Release (heads): each site's noisy count and mean embedding, which group the sites by domain. Release "
    "(full): warm up by DP-SGD without labels, averaging within groups of sites.",
)
contrast = stage_task(
    "contrast",
    "Unprotected (full without a budget): train each site's own task without noise, averaging the encoder "
    "within groups of sites. Release (heads): train each site's linear head by noisy gradients, with the "
    "sites that learn the same. Release (full): train each site's own task by DP-SGD, averaging the encoder "
    "within groups of sites.",
)
report = stage_task(
    "report",
    "Unprotected (full without a budget): a model for each site, its score, and who was grouped with whom. "
    "Public (heads, full): a model for each site, its score, and who was grouped with whom.",
)
