#!/usr/bin/env bash
# make-image.sh NAME [SUITE]: make a podman image that cibuildwheel can build in, with no registry.
#
# It is Debian, laid out like a manylinux image. The default suite, bookworm, has GCC 12 and
# Python 3.11. bullseye has Python 3.9 and, as manylinux2014 does, GCC 10.
# Builds in it need no network: pip is pointed at /wheels.
set -euo pipefail
name=$1
suite=${2:-bookworm}
case $suite in
  bookworm) minor=11 glibc=2_36 ;;
  bullseye) minor=9 glibc=2_31 ;;
  *) echo "the suite must be bookworm or bullseye" >&2 && exit 2 ;;
esac
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

work=$(mktemp -d)
trap 'as_root rm -rf --one-file-system "$work"' EXIT
root=$work/root

as_root debootstrap --variant=minbase \
  --include=ccache,g++,git,make,python3-dev,python3-venv "$suite" "$root"
# pip judges markers by the Python that runs it, so what only Python 3.9 needs is named too.
"${PYTHON:-python3}" -m pip download --dest "$work/wheels" --only-binary :all: --python-version "3.$minor" \
  auditwheel build cmake ninja patchelf pip scikit-build-core setuptools virtualenv \
  exceptiongroup importlib-metadata tomli typing-extensions
as_root cp -r "$work/wheels" "$root/wheels"

as_root chroot "$root" env -i PATH=/usr/sbin:/usr/bin:/bin OWN="cp3$minor-cp3$minor" bash -eu <<'END'
printf '[global]\nno-index = true\nfind-links = /wheels\n' >/etc/pip.conf
python3 -m venv "/opt/python/$OWN"
"/opt/python/$OWN/bin/pip" install --upgrade pip auditwheel build patchelf
ln -s "/opt/python/$OWN"/bin/{auditwheel,patchelf} /usr/local/bin
# cibuildwheel runs its own scripts with the first. The second is for wheels that are built once.
for other in /opt/python/{cp39-cp39,cp312-cp312}; do
  [ -e "$other" ] || ln -s "$OWN" "$other"
done
rm -rf /var/cache/apt /var/lib/apt/lists/* /usr/share/{doc,locale,man} /dev/*
END

as_root tar -C "$root" -c . | podman import \
  --change 'ENV PATH=/usr/local/bin:/usr/bin:/bin' \
  --change "ENV AUDITWHEEL_PLAT=manylinux_${glibc}_$(uname -m)" - "$name"
