"""DP fine-tuning, the baseline that makes no synthetic data. It is the same under every recipe.

It trains a LoRA adapter by DPO straight on the private pairs, with DP-SGD (`private`). Its one event,
`dpo_gradient`, is taken `finetune.steps` times. In each, every unit is sampled independently at the rate
`finetune.epochs` / `finetune.steps`, and `privacy.mechanisms.clipping.clipped_total` clips the gradient over
all of a unit's pairs to `finetune.l2_clip_norm`, which is the sensitivity. It costs `finetune.epsilon`, on
top of `privacy.epsilon` (`stages`). The claim assumes that the learner's `unit_gradients` lets no unit affect
another's gradient. The optimiser sees noisy sums alone (`optimizer`).
"""
