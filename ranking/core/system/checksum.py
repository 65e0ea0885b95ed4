"""CRC-32, by ISA-L where that is installed. zlib gives the same values, more slowly."""

try:
    from isal.isal_zlib import crc32
except ImportError:
    from zlib import crc32

__all__ = ["crc32"]
