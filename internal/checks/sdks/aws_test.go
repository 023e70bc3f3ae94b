package sdks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/circuitbreaker/circuitbreaker"
)

func guardAWS(cfg *aws.Config) *circuitbreaker.CircuitBreaker {
	retryer := retry.NewStandard()
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "sqs", Classify: func(err error) circuitbreaker.Outcome {
		if _, replied := errors.AsType[smithy.APIError](err); replied && !retryer.IsErrorRetryable(err) {
			return circuitbreaker.Success
		}
		return circuitbreaker.Failure
	}})
	guard := middleware.FinalizeMiddlewareFunc("breaker", func(ctx context.Context, in middleware.FinalizeInput,
		next middleware.FinalizeHandler) (out middleware.FinalizeOutput, md middleware.Metadata, err error) {
		err = cb.Run(ctx, func(ctx context.Context) error {
			out, md, err = next.HandleFinalize(ctx, in)
			return err
		})
		return out, md, err
	})
	cfg.APIOptions = append(cfg.APIOptions, func(stack *middleware.Stack) error {
		return stack.Finalize.Insert(guard, "Retry", middleware.Before)
	})
	return cb
}

// newQueue returns a call to a mock that answers with status and an error's code.
func newQueue(t *testing.T, status int, code string) (*circuitbreaker.CircuitBreaker, *mock, func() error) {
	m := newMock(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"__type": %q}`, code)
	})
	cfg := aws.Config{
		Region: "test", BaseEndpoint: &m.URL, HTTPClient: m.Client(),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "test", SecretAccessKey: "test"}, nil
		}),
		Retryer: func() aws.Retryer { return retry.AddWithMaxBackoffDelay(retry.NewStandard(), time.Millisecond) },
	}
	cb := guardAWS(&cfg)
	client := sqs.NewFromConfig(cfg)
	return cb, m, func() error {
		_, err := client.GetQueueUrl(t.Context(), &sqs.GetQueueUrlInput{QueueName: aws.String("orders")})
		return err
	}
}

func TestAWSOutageOpens(t *testing.T) {
	for code, status := range map[string]int{"InternalError": http.StatusInternalServerError, "ThrottlingException": http.StatusBadRequest} {
		t.Run(code, func(t *testing.T) {
			cb, m, call := newQueue(t, status, code)
			wantOutage(t, cb, m, call)
			if calls := cb.Snapshot().Totals.Requests; m.requests.Load() <= int64(calls) {
				t.Errorf("%d calls made %d requests, so the SDK no longer retries", calls, m.requests.Load())
			}
		})
	}
}

func TestAWSMissingQueueIsNoFailure(t *testing.T) {
	cb, _, call := newQueue(t, http.StatusBadRequest, "QueueDoesNotExist")
	wantCallersFault(t, cb, call)
}
