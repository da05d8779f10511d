//! LZ4, which takes a small part of the time that Postgres's default compression does.

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    lz4_flex::block::compress_prepend_size(bytes)
}

pub fn decompress(bytes: &[u8]) -> Vec<u8> {
    lz4_flex::block::decompress_size_prepended(bytes).expect("`compress` wrote it")
}
