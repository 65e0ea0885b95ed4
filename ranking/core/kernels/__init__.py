"""Compiled code for the CPU that the steps of both frameworks call."""
