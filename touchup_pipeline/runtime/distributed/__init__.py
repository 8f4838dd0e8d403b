"""Finetune and embed in several processes, on one host or on many."""
