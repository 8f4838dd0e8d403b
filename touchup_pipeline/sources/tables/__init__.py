"""Users' own node, edge and user-item tables."""
