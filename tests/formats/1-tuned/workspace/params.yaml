data: {name: clinic, private: votes.jsonl, prompts: prompts.jsonl, holdout: 0.4}
privacy: {epsilon: 2, unit: user}
