"""What a streamed chunk costs us and our peers, and how true our timings are."""
