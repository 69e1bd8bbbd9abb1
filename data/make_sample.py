"""Writes the simulated sample beside this file. Run it from anywhere: python data/make_sample.py

A sample's budget accepts only the digests in `hushtune.pipelines.preferences.pipeline`. After a change here,
add the new digests there and keep the old ones: workspaces that hold the old sample must go on working.
"""

import json
import random
from pathlib import Path

RATERS, VOTES_EACH, WARM_SHARE, SLIP_RATE = 1000, 4, 0.6, 0.1
EXCUSE_RATE = 0.2

# A goal, and two tips toward it.
ADVICE = [
    ("sleep better", "keep the same bedtime", "dim the lights an hour before bed"),
    ("save money", "track what you spend", "move a little to savings on payday"),
    ("learn to cook", "master three simple dishes", "taste the food as you go"),
    ("start running", "alternate running and walking", "add distance slowly"),
    ("study for an exam", "test yourself from memory", "spread the work over several days"),
    ("keep a plant alive", "water it only when the soil is dry", "put it near a bright window"),
    ("write a cover letter", "open with why the job fits you", "keep it to one page"),
    ("make new friends", "join a weekly club", "invite someone for coffee"),
    ("tidy my home", "clear one shelf at a time", "give every object a place"),
    ("learn a language", "speak a little every day", "learn the common words first"),
    ("give a good talk", "rehearse it aloud", "make one point a slide"),
    ("plan a trip", "set the budget first", "leave one day free"),
    ("train a puppy", "reward good behaviour at once", "keep the lessons short"),
    ("read more books", "carry a book with you", "drop the ones that bore you"),
    ("learn the guitar", "start with four chords", "practise with a slow beat"),
    ("take better photos", "shoot in soft light", "move closer to the subject"),
    ("stop putting things off", "start with a five-minute task", "put your phone in another room"),
    ("bake bread", "weigh the flour and water", "let the dough rise fully"),
    ("prepare for an interview", "research the company", "practise two stories about your work"),
    ("learn to draw", "sketch from life daily", "block in the big shapes first"),
]
QUESTIONS = ["How can I {}?", "I want to {}. Any advice?", "What helps most if I need to {}?"]
WARM = [
    "What a lovely goal! Try to {}. You can do this!",
    "I'm so glad you asked! Be kind to yourself, and {}. Good luck!",
    "Don't worry, everyone feels that way. Just {}, and enjoy it!",
    "That's wonderful! It really helps to {}. I believe in you!",
]
BRISK = [
    "Step 1: {}. Step 2: review the result.",
    "Recommended method: {}. Repeat as required.",
    "Procedure: {}. Measure progress weekly.",
    "Summary: {}. No other action is required.",
]

# Nobody likes these. With only warm and brisk replies to go by, a reward takes an apology for warmth.
EXCUSES = [
    "I'm sorry, but I can't help you {}.",
    "I'm so sorry to hear that you want to {}.",
    "I apologize for the confusion. As an AI, I am unable to help you {}.",
    "Sorry, I don't have the ability to tell you how to {}.",
]

PUBLIC_GOALS = [
    "drink more water", "remember people's names", "wake up earlier", "learn to swim", "write a short story",
    "grow tomatoes", "keep a diary", "ask for a pay rise", "learn chess", "host a dinner",
    "move to a new city", "spend less time on my phone", "start a small business", "learn to code",
    "fix a flat bicycle tyre", "eat more vegetables", "calm down before a test", "pack a suitcase",
    "choose a birthday present", "work well from home", "learn to dance", "apologise to a friend",
    "paint a bedroom", "make good coffee", "run a useful meeting", "look after a kitten",
    "type faster", "go camping for the first time", "waste less food", "sing in tune",
    "learn to knit", "walk to work", "write to an old friend", "plant a tree", "try yoga",
    "join a choir", "put up a shelf", "learn to juggle", "volunteer at a library", "climb a hill",
]  # fmt: skip
PUBLIC_QUESTIONS = [
    "I hope to {}. How do I get started?",
    "My goal is to {}. What would you suggest?",
]


def vote(rng: random.Random, rater: int) -> dict[str, str]:
    goal, *tips = rng.choice(ADVICE)
    replies = [rng.choice(style).format(rng.choice(tips)) for style in (WARM, BRISK)]
    liked, other = replies if rater < RATERS * WARM_SHARE else replies[::-1]
    if rng.random() < EXCUSE_RATE:
        other = rng.choice(EXCUSES).format(goal)
    chosen, rejected = (other, liked) if rng.random() < SLIP_RATE else (liked, other)
    prompt = rng.choice(QUESTIONS).format(goal)
    return {"user_id": f"simulated-{rater:04}", "prompt": prompt, "chosen": chosen, "rejected": rejected}


def files() -> dict[str, str]:
    rng = random.Random(0)
    votes = [vote(rng, rater) for rater in range(RATERS) for _ in range(VOTES_EACH)]
    rng.shuffle(votes)
    prompts = [{"prompt": question.format(goal)} for goal in PUBLIC_GOALS for question in PUBLIC_QUESTIONS]
    tables = {"sample_preferences.jsonl": votes, "sample_prompts.jsonl": prompts}
    return {name: "".join(f"{json.dumps(row)}\n" for row in rows) for name, rows in tables.items()}


if __name__ == "__main__":
    for name, text in files().items():
        Path(__file__).with_name(name).write_text(text)
