package scenarios

import (
	"context"
	"fmt"
	"math"
	"math/rand"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const maxBodyBytes = 4 << 20

func TestSyncSendsCreateTheirTopic(t *testing.T) {
	s := begin(t)
	roundRobin := s.producer()
	results := map[string]*primitive.SendResult{}
	var bodies []string
	for range 12 {
		message := s.nextMessage(0)
		result, err := roundRobin.SendSync(ctx, message)
		s.ok(err)
		results[string(message.Body)] = result
		bodies = append(bodies, string(message.Body))
	}
	s.awaitRoute(s.topic, 4)

	received := s.consume()
	s.expectExactly(received, bodies)
	for _, message := range received.messages() {
		result := results[string(message.Body)]
		s.equal("status, queue, offset, id and offset id",
			[]any{result.Status, result.MessageQueue.QueueId, result.QueueOffset, result.MsgID, result.OffsetMsgID},
			[]any{primitive.SendOK, message.Queue.QueueId, message.QueueOffset, message.MsgId, message.OffsetMsgId})
	}
}

func TestAsyncSends(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	type answer struct {
		body   string
		result *primitive.SendResult
		err    error
	}
	const count = 100
	answers := make(chan answer, count)
	for range count {
		message := s.nextMessage(0)
		s.ok(s.sender.SendAsync(ctx, func(_ context.Context, result *primitive.SendResult, err error) {
			answers <- answer{string(message.Body), result, err}
		}, message))
	}
	byOffset := make([]string, count)
	for range byOffset {
		answer := <-answers
		s.ok(answer.err)
		byOffset[answer.result.QueueOffset] = answer.body
	}
	s.equal("bodies", byOffset, bodiesOf(s.stored(0, count)))
}

func TestOnewaySends(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	var bodies []string
	for range 50 {
		message := s.nextMessage(0)
		s.ok(s.sender.SendOneWay(ctx, message))
		bodies = append(bodies, string(message.Body))
	}
	stored := bodiesOf(s.stored(0, 50))
	// Gantry keeps the order of one connection's sends. RocketMQ hands them to a thread pool.
	if !isGantry {
		stored = sorted(stored)
	}
	s.equal("bodies", bodies, stored)
}

func TestBatchGoesToItsChosenQueue(t *testing.T) {
	s := begin(t)
	s.setTopic(4, readWrite)
	s.sendOne(s.nextMessage(3))
	var batch []*primitive.Message
	for i := range 40 {
		batch = append(batch, s.nextMessage(3).WithTag(fmt.Sprint("tag", i)))
	}
	result, err := s.sender.SendSync(ctx, batch...)
	s.ok(err)
	s.equal("the first item's offset", int64(1), result.QueueOffset)

	ids := strings.Split(result.OffsetMsgID, ",")
	for i, item := range s.stored(3, 41)[1:] {
		s.equal("body, tag, offset and offset id",
			[]any{batch[i].Body, batch[i].GetTags(), int64(1 + i), ids[i]},
			[]any{item.Body, item.GetTags(), item.QueueOffset, item.OffsetMsgId})
	}
}

func TestCompressedBody(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	message := s.nextMessage(0)
	text := strings.Repeat("an order of one hundred thousand bytes; ", 2500)
	message.Body = []byte(text)
	s.sendOne(message)
	stored := s.stored(0, 1)[0]
	s.equal("body", text, string(stored.Body))
	s.equal("stored compressed", true, stored.StoreSize < 5000)
}

func TestLargestBodyPassesAndOneMoreByteIsRefused(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	plain := s.producer(producer.WithCompressMsgBodyOverHowmuch(math.MaxInt32))
	body := make([]byte, maxBodyBytes+1)
	rand.New(rand.NewSource(1)).Read(body)
	_, err := plain.SendSync(ctx, primitive.NewMessage(s.topic, body))
	s.expectRefusal(err, 13)

	_, err = plain.SendSync(ctx, primitive.NewMessage(s.topic, body[:maxBodyBytes]))
	s.ok(err)
	s.equal("body", body[:maxBodyBytes], s.stored(0, 1)[0].Body)
}

func TestEveryPartOfAMessageIsKept(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	sent := s.nextMessage(0).WithTag("已支付").WithKeys([]string{"order-1", "订单-2"})
	sent.Body, sent.Flag = []byte{0, 1, 2, 0xff, '\n'}, -7
	sent.WithProperty("收件人", "张三 😀")
	sent.WithProperty("markup", "<a href=\"C:\\temp\">&\u2028\r\n</a>")
	before := time.Now().UnixMilli()
	s.sendOne(sent)
	after := time.Now().UnixMilli()

	stored := s.stored(0, 1)[0]
	s.equal("topic, body, flag and store host",
		[]any{s.topic, sent.Body, sent.Flag, s.broker},
		[]any{stored.Topic, stored.Body, stored.Flag, stored.StoreHost})
	for name, value := range sent.GetProperties() {
		s.equal(name, value, stored.GetProperty(name))
	}
	born, kept := stored.BornTimestamp, stored.StoreTimestamp
	if born < before || kept < born || after < kept {
		s.Fatalf("sent between %d and %d, but born at %d and stored at %d", before, after, born, kept)
	}
}

func TestNamespacesKeepTopicsApart(t *testing.T) {
	s := begin(t)
	namespaces := []string{"east", "west"}
	for _, namespace := range namespaces {
		message := primitive.NewMessage(s.topic, []byte(namespace))
		_, err := s.producer(producer.WithNamespace(namespace)).SendSync(ctx, message)
		s.ok(err)
		s.awaitRoute(namespace+"%"+s.topic, 4)
	}
	for _, namespace := range namespaces {
		s.expectExactly(s.consume(consumer.WithNamespace(namespace)), []string{namespace})
	}
}

// The client has the broker's code only in the text of its error.
func (s *scenario) expectRefusal(err error, code int) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("CODE: %d,", code)) {
		s.Fatalf("expected a refusal with code %d, got %v", code, err)
	}
}
