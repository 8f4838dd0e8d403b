"""ogbn-arxiv and ogbn-products, with the text that is published apart from them."""
