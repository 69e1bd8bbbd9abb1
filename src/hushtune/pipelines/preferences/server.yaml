# What `hushtune init --profile server` changes in params.yaml: the paper's models, but for its judge, gpt-4o.
# embed.model stays `auto`, so the paper's embedder stands beside the best reader for the machine.
embed.encoder: BAAI/bge-large-en-v1.5
embed.max_tokens: 512
prompts.count: 20000
candidates.model: meta-llama/Llama-2-7b-chat-hf
candidates.max_prompts: null
candidates.max_tokens: 300
align.model: EleutherAI/pythia-2.8b
align.lora_rank: 16
align.batch_size: 8
align.max_tokens: 1024
judge.backend: openai
judge.max_prompts: 500
judge.max_tokens: 300
