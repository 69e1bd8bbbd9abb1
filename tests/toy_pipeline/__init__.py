"""A pipeline with no model, on which the engine, the ledger and the operations are tested in milliseconds.

It learns how long the private records are, and scores public prompts by how near they come to that length.

| Stage | Kind | Does |
|---|---|---|
| `ingest` | private | snapshots the columns in `data.fields` |
| `measure` | private | finds each record's length |
| `histogram` | release | counts the lengths in `histogram.bins` bins; a batch leaves it as it is |
| `count` | release | counts the units; a batch leaves it as it is |
| `mean` | release | sums the lengths `mean.steps` times; it merges batches |
| `longest` | release, off by default | counts the units in the last bin; it merges batches |
| `drafts` | public | copies the public file `data.prompts` |
| `scores` | public | scores the drafts, and fails if none reaches `scores.least` |
| `report` | public | writes the metrics, the privacy statement and the page |

The product does not know it: `register` adds it to a process. `bin/hushtune` is the command with it added.
"""

from toy_pipeline.registration import register

__all__ = ["register"]
