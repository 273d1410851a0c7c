# shellcheck shell=bash
_fullwarp() {
  mapfile -t COMPREPLY < <("${1/#\~/$HOME}" complete-words "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _fullwarp fullwarp
