package result

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const handEdited = `{
  "schema": 1,
  "env": {
    "prefill": {
      "A": "1m",
      "B": "1m"
    }
  }
}
`

func TestASlipInTheJSONIsNamedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		strings.Replace(handEdited, `"1m",`, `2m,`, 1):           "not valid JSON at line 5: invalid character 'm'",
		strings.Replace(handEdited, `"A"`, `'A'`, 1):             "not valid JSON at line 5",
		strings.Replace(handEdited, `"1m",`, `"1m"`, 1):          "not valid JSON at line 6",
		strings.Replace(handEdited, `"1m",`, `"1m,`, 1):          "not valid JSON at line 5",
		`{"schema": 1, "gbps": 2,}`:                              "not valid JSON at line 1: invalid character '}'",
		`{"schema": 1, "gbps": 2`:                                "cut short",
		`{"other": 1,}`:                                          "not a file that kvtune saved",
		"log\n" + strings.Replace(handEdited, `"1m",`, `2m,`, 1): "line 6 is not valid JSON",
	} {
		_, err := Decode[Result](text)
		assert.ErrorContains(t, err, want, text)
	}
}
