# A datastore has NO differential privacy: it can be quoted verbatim.
pipeline: datastore

data:
  name: sample-datastore                    # names the store in the vault; it must have no privacy budget
  private: data/sample_documents.jsonl      # keep real data in private/, or outside the workspace
  encoding: null                            # of private text files that are not UTF-8, such as cp1252
  text_column: text
  id_column: id                             # if a row has none, a digest of its text and source
  source_column: source                     # if a row has none, its file's name
  licence_column: licence                   # or license; if a row has none, it is restricted
  validation: null                          # documents to tune on; null borrows stored ones
  public_test: null                         # documents to test on; null borrows other stored ones

lm:
  model: distilbert/distilgpt2              # any causal model on the hub, or a folder
  window: 512                               # tokens that it sees at once

licences:
  allowed: [public_domain, permissive]      # the tiers that may be trained on; attribution is the third
  tiers: {}                                 # your own rulings, such as {CC-BY-SA-4.0: attribution}

train:
  epochs: 0                                 # 0 trains nothing, and every document goes to the store
  from_scratch: false                       # true keeps only the model's shape and tokenizer
  batch: 4                                  # windows in a step
  learning_rate: 5.0e-5

index:
  exact_up_to: 20000                        # keys, one for each token; above it IVF-PQ; null is always exact
  code_bytes: 64                            # for each key, at most
  probes: 32                                # lists that a search reads

knn:                                        # what is null is tuned
  weight: null                              # lambda: the store's share of each prediction
  k: null
  temperature: null                         # divides squared distances

context:
  words: 150                                # of a passage
  stride: 64                                # tokens between two retrievals, when perplexity is measured

seed: 0
