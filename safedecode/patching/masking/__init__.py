"""`mask_logits`: keep a model from sampling the ids that its tokenizer lacks."""
