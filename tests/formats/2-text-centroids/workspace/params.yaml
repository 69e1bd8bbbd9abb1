pipeline: text
data:
  name: clinic
  private: notes.jsonl
  labels: [pets, money]
privacy: {epsilon: 2}
embed: {model: bert, max_tokens: 32}
generators: [gpt]
generate: {batch: 6, max_tokens: 6}
votes: {rounds: 2}
