# A change to the data, privacy or embed can ask for a new charge: `hushtune plan` shows it first.
pipeline: text
recipe: auto                                # centroids, or wasp; under wasp, all above seed is charged for

data:
  name: sample-text                         # the data set whose budget pays
  private: data/sample_texts.jsonl          # keep real data in private/, or outside the workspace
  encoding: null                            # of private text files that are not UTF-8, such as cp1252
  about: a patient's question to a clinic   # public; it completes "Write ..."
  labels: [appointments, billing, prescriptions, test_results]   # public; null for unlabelled text
  label_column: label
  other_labels: refuse                      # or skip the texts whose label is not listed
  fields: [text]                            # the columns of a record, such as [question, answer]
  user_column: user_id                      # whom privacy.unit: user protects
  public_test: data/sample_texts_test.jsonl # public texts, or null; exact figures on them are published

privacy:
  epsilon: 4.0
  delta: 1.0e-6
  unit: record                              # or user; on real data, record needs budget open --unit record

embed:
  model: sentence-transformers/all-MiniLM-L6-v2
  max_tokens: 256
  prompt: auto                              # the model's own, or a text such as 'query: '; the default, null, is none

# Each is a local model, or {model: NAME, backend: openai | compatible, url: URL, cost: 1}.
generators:
  - HuggingFaceTB/SmolLM2-135M-Instruct
  - google/flan-t5-small

generate:
  batch: 40                                 # texts written at a time; default 200, but the sample is to be quick
  max_tokens: 24                            # of a text; default 40
  temperature: 0.8

votes:
  rounds: 4                                 # batches before the last
  top: 8                                    # wasp: candidates that a private text votes for
  furthest: true                            # wasp: also vote on the furthest, and show them as bad examples

weights:
  temperature: 0.25                         # lower favours the best generator more; null keeps them equal
  thrift: 0                                 # a weight is divided by the generator's cost to this power

prompts:
  words: 3                                  # centroids: drawn for a prompt, from those near the label's centroid
  vocabulary: 30000                         # centroids: the embedder's commonest words, to draw from
  kind: examples                            # wasp: or rephrase one good text, as Aug-PE does
  best: 8                                   # wasp: good and bad texts of each label, to draw examples from
  shown: 2                                  # examples of each kind, in a prompt that has any; default 4
  per_label: 2                              # prompts for each generator, or more under centroids; default 6

# Only for texts at several sites. They are Ray actors if compute.ray is set, and else run in this process.
federation:
  sites: null                               # such as {north: {file: north.jsonl}, south: {file: south.csv}}
  colluders: 1                              # the claim holds against so many sites, which know their own noise
  timeout: 600                              # seconds until a site counts as dropped out

seed: 0                                     # public stages only; no setting fixes a release's noise

texts:
  last_batch: null                          # more texts, for free; null is generate.batch
  keep: 1.0                                 # the share of each label's texts that is kept, at most
  drop_strays: true                         # drop or move a text that is nearer to another label's centroid

compute:
  requests: 8                               # to a served generator, at once
  ray: null                                 # auto, HOST:PORT or ray://HOST:PORT
