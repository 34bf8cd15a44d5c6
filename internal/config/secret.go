package config

import (
	"errors"
	"fmt"
	"strings"
)

// maxSecretSize is the most bytes that a password file may have.
const maxSecretSize = 64 << 10

// ReadPasswordFile returns the password or token in a file, without the line ending
// after it. An empty file is an error, so one that is being rewritten logs nobody out.
func ReadPasswordFile(path string) (string, error) {
	data, err := readAtMost(path, maxSecretSize)
	if err != nil {
		return "", err
	}
	password := strings.TrimRight(string(data), "\r\n")
	if password == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return password, nil
}

// secretFile is a key that names a file, which is read into secret at once.
func (d *decoder) secretFile(name string, file, secret *string) key {
	return d.then(d.scalar(name, d.filePath(file)), func() (err error) {
		if *file != "" {
			*secret, err = ReadPasswordFile(*file)
		}
		return err
	})
}

var errTwoPasswords = errors.New("a password and password-file are both given; keep one")
