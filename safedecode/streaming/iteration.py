"""Drive a stream from an iterable of ids. No id is read after the stream has stopped."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any

from ..ids import convert_to_iterable
from .stream import Stream


def iter_text(stream: Stream, ids: Iterable[Any], drop_unfinished: bool) -> Iterator[str]:
    step = stream.step
    for token_id in convert_to_iterable(ids):
        if text := step(token_id):
            yield text
        if stream.stopped:
            break
    if text := stream.flush(drop_unfinished=drop_unfinished):
        yield text


async def aiter_text(
    stream: Stream, ids: AsyncIterable[Any] | Iterable[Any], drop_unfinished: bool
) -> AsyncIterator[str]:
    if isinstance(ids, AsyncIterable):
        async for token_id in ids:
            if text := stream.step(token_id):
                yield text
            if stream.stopped:
                break
        ids = ()
    for text in iter_text(stream, ids, drop_unfinished):
        yield text
