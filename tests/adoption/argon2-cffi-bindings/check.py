from _argon2_cffi_bindings import ffi, lib


def digest(kibibytes):
    out = ffi.new("uint8_t[]", 32)
    password, salt = b"password", b"somesalt"
    arguments = (password, len(password), salt, len(salt), out, 32, ffi.NULL, 0)
    assert lib.argon2_hash(3, kibibytes, 1, *arguments, lib.Argon2_id, 19) == lib.ARGON2_OK
    return list(out)


def check():
    return {f"{size} KiB": digest(size) for size in (8, 97, 1024)}


def benchmark():
    return {"hash": lambda: digest(4096)}
