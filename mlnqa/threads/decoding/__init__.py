"""From MAP states to labelled threads and digests."""
