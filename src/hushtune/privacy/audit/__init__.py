"""The measurements of `hushtune audit`. They run on made-up data, and no release uses them."""
