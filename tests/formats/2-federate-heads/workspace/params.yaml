pipeline: federate
data:
  name: clinic
  private: sites
privacy: {epsilon: 2}
federation:
  sites:
    desk:
      file: desk.jsonl
      task: classify
      labels: [pets, money]
    quay: {file: quay.jsonl, task: answer}
    post: {file: post.jsonl, task: summarise}
heads: {encoder: bert, max_tokens: 32, rounds: 4}
