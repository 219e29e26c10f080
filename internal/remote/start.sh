# Runs under sh at the far end, with the folders to try as "$@" and a function, run_kvtune, that replaces the shell with a kvtune.
# Nothing more is sent until a line that starts with "kvtune:host" or "kvtune:copied" has been read,
# so neither sh nor head can read past its own part of stdin.
umask 077
file=
trap '[ -z "$file" ] || rm -f "$file"' EXIT
trap 'exit 1' HUP INT PIPE TERM

# The line break ends whatever a login script has printed.
echo
echo kvtune:memory $(cat /proc/meminfo 2>/dev/null)
# The limit may be on any group above this one. In an ephemeral container, process 1 is the worker's.
while IFS=: read -r _ controller group; do
  case $controller in memory | '') ;; *) continue ;; esac
  for mount in "/sys/fs/cgroup/$controller" "/proc/1/root/sys/fs/cgroup/$controller"; do
    below=$group/
    while [ "$below" ]; do
      below=${below%/*}
      echo kvtune:cgroup $(cd "$mount$below" 2>/dev/null &&
        cat memory.max memory.current memory.limit_in_bytes memory.usage_in_bytes memory.stat 2>/dev/null)
    done
  done
done </proc/self/cgroup

# Hardened hosts mount /tmp noexec, as containers do their own /dev/shm.
for folder in "${TMPDIR:-/tmp}" /tmp /var/tmp "${HOME-}" "$@" /dev/shm; do
  file=$(mktemp "$folder/kvtune.XXXXXX" 2>/dev/null) || continue
  echo '#!/bin/sh' >"$file" && chmod 700 "$file" && "$file" 2>/dev/null && break
  rm -f "$file"
  file=
done
if [ -z "$file" ]; then
  echo "no folder there can hold a program (tried /tmp, /var/tmp, the home folder and /dev/shm)" >&2
  exit 73
fi
# The file loses its name while it is empty, so that nothing is left however this ends.
exec 3<"$file" 4>"$file"
rm -f "$file"
file=

unpack=cat libc=other limit=
if command -v gzip >/dev/null; then unpack=gzip; fi
if command -v timeout >/dev/null; then limit='timeout 600'; fi
if [ -e /lib64/ld-linux-x86-64.so.2 ] || [ -e /lib/ld-linux-aarch64.so.1 ]; then libc=glibc; fi
echo "kvtune:host $(uname -sm) $unpack $libc ${SSH_CONNECTION-}"
sizes=$($limit sh -c 'read -r line && echo "$line"') || exit 1
sent=${sizes% *} size=${sizes#* }
if [ $unpack = gzip ]; then $limit head -c "$sent" | gzip -d; else $limit head -c "$sent"; fi >&4
exec 4>&-
[ "$(($(wc -c </proc/self/fd/3)))" = "$size" ] || exit 1
echo kvtune:copied
run_kvtune /proc/self/fd/3
