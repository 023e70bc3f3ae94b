package plaintext_test

import (
	"fmt"

	"github.com/circuitbreaker/circuitbreaker/fleet/plaintext"
)

func Example() {
	fmt.Println(plaintext.Name("pay/eu"), plaintext.Name("pay "), plaintext.Text("back at ten\x1b[2J"))
	// Output: pay/eu "pay " "back at ten\x1b[2J"
}
