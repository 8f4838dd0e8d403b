"""The graph as stored: numbered nodes, undirected edges and their splits."""
