// Package sdks tests the manual's recipes for openai-go, the AWS SDK and connect-go, each against a mock on loopback.
package sdks
