"""The mode of a long test or an item bank, at a cost in proportion to the responses and items."""
