"""Count a native decoder's work, so that no test measures time."""


def record_decoded_lengths(monkeypatch, native):
    """Return a list that receives the number of ids in each later native call."""
    decode, decoded_lengths = type(native)._decode, []

    def record_decode(self, token_ids, **options):
        decoded_lengths.append(len(token_ids))
        return decode(self, token_ids, **options)

    monkeypatch.setattr(type(native), "_decode", record_decode)
    return decoded_lengths
