"""An OpenAI-style chat backend on loopback. Run: python examples/server.py, then open http://127.0.0.1:8000"""

import argparse
import asyncio
import json
import secrets
import time
from collections import deque
from pathlib import Path
from typing import Annotated, Literal

import torch
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel, Field
from transformers import AutoModelForCausalLM, DynamicCache, TopPLogitsWarper

from safedecode import SafeDecoder
from safedecode.hf import SafeLogitsProcessor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Text = Annotated[str, Field(min_length=0)]  # a constraint makes pydantic reject a lone surrogate


class TextPart(BaseModel):
    type: Literal["text"]
    text: Text


class Message(BaseModel):
    role: Text
    content: Text | list[TextPart]

    def convert_to_dict(self):
        parts = [self.content] if isinstance(self.content, str) else [part.text for part in self.content]
        return {"role": self.role, "content": "".join(parts)}


class ChatRequest(BaseModel, extra="forbid"):  # an unsupported parameter is rejected, not ignored
    messages: list[Message] = Field(min_length=1)
    model: str | None = None
    user: str | None = None
    stream: bool | None = None
    stream_options: dict[Literal["include_usage"], bool] | None = None
    stop: str | list[str] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)
    n: Literal[1] | None = None
    frequency_penalty: Literal[0] | None = None
    presence_penalty: Literal[0] | None = None


def make_error_response(message):
    return JSONResponse({"error": {"message": message, "type": "invalid_request_error"}}, 400)


def sample_token(logprobs, chat, generator):
    temperature = 0.7 if chat.temperature is None else chat.temperature
    if temperature < 1e-4:
        return int(logprobs.argmax())
    scores = TopPLogitsWarper(1.0 if chat.top_p is None else chat.top_p)(None, logprobs[None] / temperature)
    return int(scores.softmax(-1).multinomial(1, generator=generator))


def create_app(model, tokenizer):
    app = FastAPI()
    mask_logits = SafeLogitsProcessor(tokenizer)

    @torch.inference_mode()
    def compute_logprobs(ids, cache):
        output = model(torch.tensor([ids[cache.get_seq_length() :]]), cache=cache, logits_to_keep=1)
        return mask_logits(torch.tensor([ids]), output.logits[:, -1]).log_softmax(-1)[0]

    def describe_token(token_id, token_bytes, logprobs):
        logprob = max(float(logprobs[token_id]), -9999.0)  # JSON has no -inf
        return {"token": token_bytes.decode(errors="replace"), "bytes": list(token_bytes), "logprob": logprob}

    def pop_logprob_entries(stream, pending_logprobs, top_count):
        """Return an entry for each newly released token that has text, which excludes the EOS."""
        entries = []
        for span in stream.pop_spans():
            logprobs = pending_logprobs.popleft()
            if span.bytes:
                top_ids = logprobs.topk(top_count).indices.tolist()
                top = [describe_token(top_id, tokenizer.token_bytes(top_id), logprobs) for top_id in top_ids]
                entries.append(describe_token(span.id, span.bytes, logprobs) | {"top_logprobs": top})
        return entries

    async def generate_chunks(request, chat, ids, stream, max_tokens):
        """Yield each piece of text with the logprob entries of the tokens that it completes."""
        cache, pending_logprobs, top_count = DynamicCache(), deque(), chat.top_logprobs or 0
        generator = torch.Generator().manual_seed(secrets.randbits(63) if chat.seed is None else chat.seed)
        while not stream.stopped and stream.consumed < max_tokens and not await request.is_disconnected():
            pending_logprobs.append(await asyncio.to_thread(compute_logprobs, ids, cache))
            ids = [*ids, sample_token(pending_logprobs[-1], chat, generator)]
            if text := stream.step(ids[-1]):
                yield text, pop_logprob_entries(stream, pending_logprobs, top_count)
        yield stream.flush(drop_unfinished=True), pop_logprob_entries(stream, pending_logprobs, top_count)

    @app.post("/v1/chat/completions")
    async def create_completion(chat: ChatRequest, request: Request):
        messages = [message.convert_to_dict() for message in chat.messages]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        context_length = model.config.max_position_embeddings
        if len(prompt) >= context_length:
            problem = f"The conversation has {len(prompt):,} tokens, and the model reads {context_length:,}."
            return make_error_response(f"{problem} Shorten your message, or start a new chat.")
        if chat.top_logprobs and not chat.logprobs:
            return make_error_response("top_logprobs needs logprobs to be true.")
        try:
            stream = tokenizer.stream(
                prompt,
                stop=chat.stop,
                stop_ids=tokenizer.eos_token_id,
                skip_special_tokens=True,
                track_spans=True,
            )
        except ValueError as error:
            return make_error_response(str(error))
        max_tokens = min(chat.max_completion_tokens or chat.max_tokens or 256, context_length - len(prompt))
        pieces = generate_chunks(request, chat, prompt, stream, max_tokens)
        common_fields = {"id": f"chatcmpl-{secrets.token_hex()}", "created": int(time.time()), "model": MODEL}
        common_fields["object"] = "chat.completion.chunk" if chat.stream else "chat.completion"

        def make_response(message, entries, *, is_last=False):
            choice = {"index": 0, "delta" if chat.stream else "message": message}
            choice["logprobs"] = {"content": entries} if chat.logprobs else None
            choice["finish_reason"] = ("stop" if stream.stopped else "length") if is_last else None
            report = stream.report.to_dict() | {"summary": str(stream.report)}
            return common_fields | {"choices": [choice]} | ({"report": report} if is_last else {})

        def get_usage():
            counts = {"prompt_tokens": len(prompt), "completion_tokens": stream.consumed}
            return {"usage": counts | {"total_tokens": sum(counts.values())}}

        async def iter_events():
            yield make_response({"role": "assistant", "content": ""}, [])
            async for text, entries in pieces:
                yield make_response({"content": text}, entries)
            yield make_response({"content": ""}, [], is_last=True)
            if (chat.stream_options or {}).get("include_usage"):
                yield common_fields | {"choices": []} | get_usage()

        async def iter_sse_messages():
            async for event in iter_events():
                yield f"data: {json.dumps(event)}\n\n"
            yield "data: [DONE]\n\n"

        if chat.stream:
            return StreamingResponse(iter_sse_messages(), media_type="text/event-stream")
        all_pieces = [piece async for piece in pieces]
        message = {"role": "assistant", "content": "".join(text for text, _ in all_pieces)}
        return (
            make_response(message, [entry for _, entries in all_pieces for entry in entries], is_last=True)
            | get_usage()
        )

    @app.get("/v1/models")
    def list_models():
        return {
            "object": "list",
            "data": [{"id": MODEL, "object": "model", "created": 0, "owned_by": "local"}],
        }

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(request, error):
        problems = ((".".join(map(str, problem["loc"][1:])), problem["msg"]) for problem in error.errors())
        return make_error_response("; ".join(f"{location}: {message}" for location, message in problems))

    @app.get("/")
    def get_chat_page():
        return FileResponse(Path(__file__).with_name("chat.html"))

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    app = create_app(model, SafeDecoder.from_pretrained(MODEL))
    uvicorn.run(app, host="127.0.0.1", port=port, timeout_graceful_shutdown=1)
