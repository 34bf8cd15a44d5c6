package capability

import (
	"errors"
	"slices"

	"github.com/nearside/nearside/internal/resp"
)

// The places in COMMAND INFO's description of one command. Servers before 7.0 end it ahead of the tips.
const (
	infoArity    = 1
	infoFlags    = 2
	infoFirstKey = 3
	infoLastKey  = 4
	infoTips     = 7
	infoKeySpecs = 8
)

// ModuleRead takes COMMAND INFO's description of one command. It returns the command's arity if that
// may be cached as a read of one key, and otherwise why not.
func ModuleRead(info resp.Reply) (arity int, whyNot error) {
	if info.Len() <= infoLastKey {
		return 0, errors.New("the server does not have it: load its module")
	}
	flags := wordsAt(info, infoFlags)
	has := func(flag string) bool { return slices.Contains(flags, flag) }
	declared, _ := info.At(infoArity).Int()
	firstKey, _ := info.At(infoFirstKey).Int()
	lastKey, _ := info.At(infoLastKey).Int()
	severalKeySpecs := info.Len() > infoKeySpecs && info.At(infoKeySpecs).Len() > 1

	switch {
	case !has("readonly") || has("write") || has("may_replicate"):
		return 0, errors.New("the server does not report it as read-only")
	case has("blocking"):
		return 0, errors.New("the server reports that it may block")
	case has("random") || slices.Contains(wordsAt(info, infoTips), "nondeterministic_output"):
		return 0, errors.New("the server reports that its reply varies")
	case firstKey == 0 || firstKey != lastKey || has("movablekeys") || severalKeySpecs:
		return 0, errors.New("the server does not report it as having exactly one key")
	case firstKey != 1 || declared == 0 || declared == 1:
		return 0, errors.New("its key is not its first argument")
	}
	return int(declared), nil
}

func wordsAt(info resp.Reply, place int) (words []string) {
	if place >= info.Len() {
		return nil
	}
	for word := range info.At(place).Elements() {
		words = append(words, string(word.Text()))
	}
	return words
}
