import cityhash
import cityhashcrc
import farmhash

HASHES = (cityhash.CityHash64, cityhashcrc.CityHashCrc128, farmhash.FarmHash32, farmhash.FarmHash64)
DATA = bytes(range(256)) * 256


def check():
    return {f.__name__: [f(DATA[:n]) % 2**31 for n in (0, 5, 97, 5000)] for f in HASHES}


def benchmark():
    return {f.__name__: lambda f=f: f(DATA) for f in HASHES}
