#!/usr/bin/env bash
# make-image.sh NAME: make a podman image that cibuildwheel can build in, with no registry.
#
# It is Debian 12, laid out like a manylinux image.
# Builds in it need no network: pip is pointed at /wheels.
set -euo pipefail
name=$1
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

work=$(mktemp -d)
trap 'as_root rm -rf --one-file-system "$work"' EXIT
root=$work/root

as_root debootstrap --variant=minbase \
  --include=ccache,g++,git,make,python3-dev,python3-venv bookworm "$root"
"${PYTHON:-python3}" -m pip download --dest "$work/wheels" --only-binary :all: --python-version 3.11 \
  auditwheel build cmake ninja patchelf pip scikit-build-core setuptools
as_root cp -r "$work/wheels" "$root/wheels"

as_root chroot "$root" env -i PATH=/usr/sbin:/usr/bin bash -eu <<'END'
printf '[global]\nno-index = true\nfind-links = /wheels\n' >/etc/pip.conf
python3 -m venv /opt/python/cp311-cp311
/opt/python/cp311-cp311/bin/pip install --upgrade pip auditwheel build patchelf
ln -s /opt/python/cp311-cp311/bin/{auditwheel,patchelf} /usr/local/bin
# cibuildwheel runs its own scripts with the first. The second is for wheels that are built once.
ln -s cp311-cp311 /opt/python/cp39-cp39
ln -s cp311-cp311 /opt/python/cp312-cp312
rm -rf /var/cache/apt /var/lib/apt/lists/* /usr/share/{doc,locale,man} /dev/*
END

as_root tar -C "$root" -c . | podman import \
  --change 'ENV PATH=/usr/local/bin:/usr/bin:/bin' \
  --change "ENV AUDITWHEEL_PLAT=manylinux_2_36_$(uname -m)" - "$name"
