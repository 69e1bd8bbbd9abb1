data: {name: clinic, private: votes.jsonl, prompts: prompts.jsonl}
privacy: {epsilon: 2, unit: user}
embed: {model: bert, max_tokens: 32}
pca: {dimensions: 4}
