"""How many known defects of real vLLM releases the stock scenarios find, and how soon."""
