"""The network cache: built networks on disk, so that a later process skips parsing, planning, selection and packing.

`keys` decides when an entry applies, `records` describes its contents, and `store` reads and writes it.
"""
