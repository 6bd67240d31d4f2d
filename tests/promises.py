"""The manual's promises as checks on one input, shared by the properties and the differential test.

Every expected value comes from the native library, or from `decode`, which is itself checked against it.
"""

import pickle

import numpy as np

from safedecode import InvalidIdError, SafeDecoder

REPLACEMENT = "\ufffd"
CLEANUP_OPTION = "clean_up_tokenization_spaces"


def apply_native_cleanup(text):
    from tests import real  # needs transformers, as does every tokenizer that applies cleanup

    return real.apply_cleanup(text)


def check_invalid_ids_are_skipped_and_reported(case, ids, options):
    decoder = case.decoder
    text, report = decoder.decode_with_report(ids, **options)
    expected = [(token_id, position) for position, token_id in enumerate(ids) if token_id in case.invalid_ids]
    assert [(entry.id, entry.position) for entry in report.invalid] == expected
    assert text == decoder.decode(ids, **options) == decoder.decode(decoder.sanitize(ids), **options)
    if all(token_id is not None and token_id < 2**63 for token_id in ids):
        matrix = np.array([ids, ids], dtype=np.int64)
        assert decoder.decode(matrix[0], **options) == text
        if hasattr(case.native, "timestamp_pat"):  # Whisper may keep the prompt in a row of a batch
            text = case.native.batch_decode([decoder.sanitize(ids)], **options)[0]
        assert decoder.batch_decode(matrix, **options) == [text, text]


def check_text_equals_native_text(case, ids, options):
    """Return whether the native decoder gave a comparable text."""
    decoder = case.decoder
    text, report = decoder.decode_with_report(ids, **options)
    expected = case.oracle(ids, **options)
    if expected is None or (report.broken_characters and (REPLACEMENT in expected or "errors" in options)):
        return False
    if expected.count(REPLACEMENT) > text.count(REPLACEMENT):
        # In the native decoder only, a token without text can separate the bytes of a character.
        assert not all(span.bytes for span in decoder.token_spans(ids, skip_special_tokens=True))
        return False
    assert text == expected
    return True


def check_only_broken_bytes_are_replaced(case, ids):
    decoder, options = case.decoder, {"skip_special_tokens": True}
    if not decoder.has_table:
        return
    spans, stream = decoder.token_spans(ids, **options), decoder.stream(**options)
    data = b"".join(span.bytes for span in spans)
    text, expected = stream.feed(ids) + stream.flush(), data.decode(errors=case.errors)
    assert text == expected or text == apply_native_cleanup(expected) or "lang:" in expected
    literal_count = data.decode(errors="ignore").count(REPLACEMENT)
    assert stream.report.broken_characters == data.decode(errors="replace").count(REPLACEMENT) - literal_count
    assert [span.start for span in spans] == sorted(span.start for span in spans)
    assert max((span.end for span in spans), default=0) == len(text)


def stream_in_chunks(stream, ids, chunk_sizes):
    """Return the whole text. A chunk of size 1, and each id after the last chunk, goes to `step`."""
    texts, start = [], 0
    for size in chunk_sizes:
        chunk = ids[start : start + size]
        start += size
        texts.append(stream.step(chunk[0]) if size == len(chunk) == 1 else stream.feed(chunk))
    return "".join([*texts, *map(stream.step, ids[start:]), stream.flush()])


def assert_stream_text(case, stream, text, expected, ids, options):
    """`text` equals `expected`, except for the differences that the promises allow for this tokenizer."""
    shows_specials = not options.get("skip_special_tokens") and case.specials & {*ids}
    if stream.report.rewrites:
        assert case.may_rewrite
    elif case.has_inferred_table and (REPLACEMENT in expected or stream.report.broken_characters):
        # The native `decode` may lose more text around broken bytes, so its text is a subsequence.
        characters = iter(text)
        assert all(character in characters for character in expected if character not in (REPLACEMENT, " "))
    elif case.adds_spaces_around_specials and shows_specials:
        assert text.replace(" ", "") == expected.replace(" ", "")
    else:
        assert text == expected


def check_streaming_equals_decoding(case, ids, options, chunk_sizes, on_invalid="skip"):
    decoder = SafeDecoder(case.native, on_invalid=on_invalid)
    expected, report = decoder.decode_with_report(ids, **options)
    stream = decoder.stream(**options)
    text = stream_in_chunks(stream, ids, chunk_sizes)
    assert_stream_text(case, stream, text, expected, decoder.sanitize(ids), options)
    assert stream.report.invalid == report.invalid
    assert case.has_inferred_table or stream.report.broken_characters == report.broken_characters
    assert stream.consumed == len(ids)


def check_prompt_is_context_only(case, prompt, ids, options):
    stream = case.decoder.stream(prompt, **options)
    text = stream_in_chunks(stream, ids, [])
    assert not stream.report.invalid_count
    prompt = [token_id for token_id in prompt if token_id not in case.invalid_ids]
    raw_options = options | {CLEANUP_OPTION: False} if hasattr(case.native, CLEANUP_OPTION) else options
    prompt_text, full_text = case.oracle(prompt, **raw_options), case.oracle(prompt + ids, **raw_options)
    if prompt_text is None or full_text is None:
        return
    if REPLACEMENT in prompt_text + full_text or not full_text.startswith(prompt_text):
        return
    if stream.report.broken_characters or case.errors != "replace" or "errors" in options:
        return
    expected = full_text.removeprefix(prompt_text)
    if case.oracle(prompt + ids, **options) != full_text:
        expected = apply_native_cleanup(expected)
    assert_stream_text(case, stream, text, expected, prompt + ids, options)


def truncate_at_stop(text, stops, include_stop):
    """Return the text up to the match that ends first (the longest on a tie), and the matching stop."""
    for end in range(1, len(text) + 1):
        if matches := [stop for stop in stops if text[:end].endswith(stop)]:
            stop = max(matches, key=len)
            return text[: end if include_stop else end - len(stop)], stop
    return text, None


def check_stops(case, ids, options, chunk_sizes, stops, include_stop):
    decoder = case.decoder
    stops = [stop for stop in stops if not any(text in stop for text in case.special_texts)]
    stream_options = {"stop": stops, "include_stop": include_stop, **options}
    stream, full_text = decoder.stream(**stream_options), "".join(decoder.iter_text(ids, **options))
    text = stream_in_chunks(stream, ids, chunk_sizes)
    assert (text, stream.stop_reason) == truncate_at_stop(full_text, stops, include_stop)

    stream_without_stops, stream = decoder.stream(**options), decoder.stream(**stream_options)
    available_text = emitted_text = ""
    for token_id in ids:
        available_text += stream_without_stops.step(token_id)
        emitted_text += stream.step(token_id)
        if stream.stopped:
            break
        held_text = available_text[len(emitted_text) :]
        assert not held_text or (not include_stop and any(stop.startswith(held_text) for stop in stops))


def check_would_stop_agrees_with_feed(case, ids, options, split_index, stop_options, policy_options):
    decoder = SafeDecoder(case.native, **policy_options)
    stream = decoder.stream(**stop_options, **options)
    stream.feed([token_id for token_id in ids[:split_index] if token_id not in case.invalid_ids])
    initial_state = stream.consumed, stream.report, decoder.report
    prediction = stream.would_stop(ids[split_index:])
    assert (stream.consumed, stream.report, decoder.report) == initial_state
    try:
        stream.feed(ids[split_index:])
    except InvalidIdError:
        assert policy_options["on_invalid"] == "raise"
    assert prediction == stream.stopped


def check_copies_are_independent(case, ids, other_ids, options, *, use_pickle=False):
    decoder, middle = case.decoder, len(ids) // 2
    stream = decoder.stream(**options)
    prefix = stream.feed(ids[:middle])
    clone = pickle.loads(pickle.dumps(stream)) if use_pickle else stream.copy()
    for branch, remaining_ids in ((stream, ids[middle:]), (clone, other_ids)):
        expected = "".join(decoder.iter_text(ids[:middle] + remaining_ids, **options))
        assert prefix + branch.feed(remaining_ids) + branch.flush() == expected
