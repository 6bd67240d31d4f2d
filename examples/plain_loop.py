"""A generation loop with no detokenizer of its own. Run: python examples/plain_loop.py [QUESTION]"""

import sys

import torch
from transformers import AutoModelForCausalLM, DynamicCache

from safedecode import SafeDecoder

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@torch.inference_mode()
def generate_ids(model, ids, max_tokens=64):
    cache = DynamicCache()
    for _ in range(max_tokens):
        ids = [int(model(torch.tensor([ids]), cache=cache).logits[0, -1].argmax())]
        yield ids[0]


def main(question="Name three animals."):
    tokenizer = SafeDecoder.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    stream = tokenizer.stream(
        prompt, stop=["\nUser:"], stop_ids=[tokenizer.eos_token_id], skip_special_tokens=True
    )
    for token_id in generate_ids(model, prompt):
        print(stream.step(token_id), end="", flush=True)
        if stream.stopped:
            break
    print(stream.flush(drop_unfinished=True))
    print(f"[{stream.consumed} tokens; {stream.report}]", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:2])
