package config

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
)

// variable matches ${NAME} and ${NAME:-default}, whose default may hold a ${NAME}.
var variable = regexp.MustCompile(`\$\{([A-Za-z_]\w*)(:-((?:\$\{\w+\}|[^}])*))?\}`)

// expansion fills environment variables into one value of the file, as a shell does.
type expansion struct {
	// freeText is true for a value such as a password or a pattern. There the form with a
	// default counts only if it is the whole value, since it may be part of the text.
	freeText bool

	keptLiteral bool  // a form with a default was left as it stands
	err         error // names the first variable that is not set
}

func (e *expansion) expand(text string) string {
	return variable.ReplaceAllStringFunc(text, func(reference string) string {
		parts := variable.FindStringSubmatch(reference)
		name := parts[1]
		hasDefault := parts[2] != ""
		content, isSet := os.LookupEnv(name)
		switch {
		case hasDefault && e.freeText && reference != text:
			e.keptLiteral = true
			return reference
		case hasDefault && content == "":
			var inner expansion
			content = inner.expand(parts[3])
			e.err = cmp.Or(e.err, inner.err)
		case !isSet:
			e.err = cmp.Or(e.err, fmt.Errorf("the environment variable %s is not set", name))
		}
		return content
	})
}
