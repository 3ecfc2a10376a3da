"""A language model's reading of a thread as evidence. Requests need the extra `mlnqa[llm]`."""
