# Runs under sh on the other host, with the agent's arguments as "$@" and a function, agent, that runs a command
# with its variables. The client sends nothing more until it has read a line that starts with "kvtune:",
# so neither sh nor head can read past its own part of stdin.
umask 077
dir=
trap '[ -z "$dir" ] || rm -rf "$dir"' EXIT
trap 'exit 1' HUP INT PIPE TERM

# The line break ends whatever a login script has printed.
printf '\nkvtune:host %s %s\n' "$(uname -sm)" "${SSH_CONNECTION-}"
read -r size || exit 1

# Hardened hosts mount /tmp noexec.
for parent in "${TMPDIR:-/tmp}" /tmp /var/tmp "${HOME-}" /dev/shm; do
  dir=$(mktemp -d "$parent/kvtune-ssh.XXXXXX" 2>/dev/null) || continue
  echo '#!/bin/sh' >"$dir/kvtune" && chmod 700 "$dir/kvtune" && "$dir/kvtune" 2>/dev/null && break
  rm -rf "$dir"
  dir=
done
if [ -z "$dir" ]; then
  echo "no folder there can hold a program (tried /tmp, /var/tmp, the home folder and /dev/shm)" >&2
  exit 1
fi

head -c "$size" >"$dir/kvtune" && [ "$(($(wc -c <"$dir/kvtune")))" = "$size" ] || exit 1
echo kvtune:copied
agent "$dir/kvtune" "$@"
exit
