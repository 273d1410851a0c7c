#pragma once

#include <string_view>

// The bash functions that `shell_words` makes a line call. They must hold under the line's `set -eu`. What
// they keep is indexed by process id, since a subshell inherits it but cannot wait for its parent's jobs.
// Each `return` names its status: within a trap, a bare one gives the status from before the trap.
namespace fullwarp::shell_functions {

/// `_fullwarp_end` follows the last command of a line or subshell, and `_fullwarp_exit` stands for `exit`.
/// They turn success into the first hidden failure, and say why, since the user's terminal would have shown
/// none. A trap on EXIT would change how bash takes a signal, and the line may have its own.
inline constexpr std::string_view kEnd = R"sh(
_fullwarp_fail() {
  [[ ${_fullwarp_failed[BASHPID]-} ]] || _fullwarp_failed[BASHPID]=$1 _fullwarp_why[$1]=$2
}
_fullwarp_finish() { :; }
_fullwarp_end() {
  local status=${1-$?}
  ((status)) || { _fullwarp_finish; status=${_fullwarp_failed[BASHPID]-0}; }
  [[ $BASHPID != $$ || ! ${_fullwarp_why[status & 255]-} ]] ||
    echo "fullwarp: ${_fullwarp_why[status & 255]} with status $status. To allow that, write { COMMAND || true; }" >&2
  return "$status"
}
_fullwarp_exit() {
  set -- "${1-$?}"
  [[ $1 =~ ^(0|[1-9][0-9]*)$ ]] || exit "$1"
  _fullwarp_end "$1" || exit $?
  exit 0
}
)sh";

/// Bash gives 126 or 127 to a command that it cannot run. A sourced file answers for its own commands.
inline constexpr std::string_view kUnrunnable = R"sh(
trap 'case $?${BASH_SOURCE-} in 12[67]) _fullwarp_fail $? "a command could not be run, and ended" ;; esac' ERR
)sh";

/// It gets a letter for each stage, `a` where status 1 is an answer, and then the stages' statuses. This is
/// not `pipefail`, under which `yes | head && next` would stop. A stage was cut off by its reader if SIGPIPE
/// ended it, or if it gave an error after the next stage was cut off.
inline constexpr std::string_view kPipeline = R"sh(
_fullwarp_pipeline() {
  local kinds=$1 stage status=${!#} cut=0 first=0
  shift
  ((status == 0)) || return "$status"
  for ((stage = $# - 1; stage > 0; stage--)); do
    status=${!stage}
    if ((status == 141 || (cut && status && status < 126))); then
      cut=1
    else
      [[ ${kinds:stage-1:1}$status != a1 ]] || status=0
      cut=0 first=$((status ? status : first))
    fi
  done
  ((first == 0)) || _fullwarp_why[first]="a stage of a pipeline ended"
  return "$first"
}
)sh";

/// `_fullwarp_started` follows each `&`. A job that the line kills by its id may end as it likes. After a
/// kill whose target is unknown, any job that ran then may end by a signal. Statuses are read at the end, so
/// no `wait` may discard them, as a bare one or any in POSIX mode would. One that returns while its job lives
/// was interrupted by a trap.
/// With `_fullwarp_awaiting`, the name to take meanwhile, the end awaits the jobs that are left; but not
/// where a trap on EXIT may be what ends them.
inline constexpr std::string_view kBackground = R"sh(
_fullwarp_jobs=()
_fullwarp_started() { _fullwarp_jobs[$!]=$BASHPID; }
_fullwarp_wait() {
  [[ -o posix ]] || { builtin wait "$@"; return $?; }
  local status=0
  set +o posix
  builtin wait "$@" || status=$?
  set -o posix
  return "$status"
}
_fullwarp_collect() {
  local pid status first=0
  for pid in "${!_fullwarp_jobs[@]}"; do
    [[ ${_fullwarp_jobs[pid]} == "$BASHPID" && ! -e /proc/$pid ]] || continue
    unset "_fullwarp_jobs[pid]"
    _fullwarp_wait "$pid" 2>/dev/null && continue || status=$?
    case ${_fullwarp_killed[pid]-}:$status in *:141 | surely:* | maybe:129 | maybe:13[07] | maybe:143) continue ;; esac
    [[ ${_fullwarp_handled-} ]] || _fullwarp_fail "$status" "a background job ended"
    ((first)) || first=$status
  done
  _fullwarp_collected=$first
}
_fullwarp_await() {
  local pid status
  for pid in "${!_fullwarp_jobs[@]}"; do
    [[ ${_fullwarp_jobs[pid]} == "$BASHPID" ]] || continue
    _fullwarp_wait "$pid" && continue || status=$?
    [[ $status -le 128 || ! -e /proc/$pid ]] || return "$status"
  done
}
_fullwarp_finish() {
  _fullwarp_collect
  [[ ${_fullwarp_awaiting-} && $BASHPID == $$ && ${#_fullwarp_jobs[@]} != 0 && ! $(trap -p EXIT) ]] || return 0
  printf %s "$_fullwarp_awaiting" 2>/dev/null >/proc/$$/comm || :
  until _fullwarp_await; do :; done
  _fullwarp_collect
}
wait() {
  local word status=0
  if (($# == 0)); then
    _fullwarp_await || return $?
    _fullwarp_collect
    builtin wait || return $?
    return "$_fullwarp_collected"
  fi
  _fullwarp_wait "$@" || status=$?
  for word; do
    if [[ $word == *[^0-9]* ]]; then
      [[ ! ${_fullwarp_handled-} ]] || _fullwarp_collect
    elif [[ ${_fullwarp_handled-} ]]; then
      unset "_fullwarp_jobs[10#0$word]"
    elif [[ $word == "${!#}" && ${_fullwarp_killed[10#0$word]-}:$status == @(surely:*|maybe:129|maybe:13[07]|maybe:143) ]]; then
      status=0
    fi
  done
  return "$status"
}
_fullwarp_killing() {
  local pid
  for pid in "${!_fullwarp_jobs[@]}"; do
    [[ ! -e /proc/$pid ]] || _fullwarp_killed[pid]=${_fullwarp_killed[pid]-maybe}
  done
}
kill() {
  local word
  [[ " $* " =~ \ (-0|-[sn]\ 0|-l|-?(SIG)?(STOP|CONT|USR1|USR2))\  ]] || for word; do
    [[ $word != %* ]] || word=$(jobs -p "$word" 2>/dev/null) || continue
    if [[ $word =~ ^[1-9][0-9]*$ && ${_fullwarp_jobs[word]-} ]]; then
      [[ ! -e /proc/$word ]] || _fullwarp_killed[word]=surely
    elif [[ $word =~ ^-?[0-9]{3,}$ ]]; then
      _fullwarp_killing
    fi
  done
  builtin kill "$@"
}
)sh";

/// `conda activate` needs a function that ~/.bashrc defines, and does not export. These load it at first use.
inline constexpr std::string_view kConda = R"sh(
declare -F conda >/dev/null ||
  conda() { unset -f conda; eval "$("${CONDA_EXE:-conda}" shell.bash hook)"; conda "$@"; }
declare -F mamba >/dev/null ||
  mamba() { unset -f mamba; eval "$("${MAMBA_EXE:-mamba}" shell hook --shell bash)"; mamba "$@"; }
declare -F micromamba >/dev/null ||
  micromamba() { unset -f micromamba; eval "$("${MAMBA_EXE:-micromamba}" shell hook --shell bash)"; micromamba "$@"; }
)sh";

}  // namespace fullwarp::shell_functions
