"""The op catalogue."""
