package scenarios

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// TestStalls runs clients with their default settings, which print every outcome until the input
// ends. CASES lists the clusters, each as NAME=NAME_SERVERS.
func TestStalls(t *testing.T) {
	if os.Getenv("SUITE") != "stalls" {
		t.SkipNow()
	}
	for entry := range strings.FieldsSeq(os.Getenv("CASES")) {
		name, addresses, _ := strings.Cut(entry, "=")
		resolver := primitive.NewPassthroughResolver(strings.Split(addresses, ";"))
		watch(&scenario{T: t, group: "go-" + name, nameServer: resolver}, name)
	}
	if _, err := io.ReadAll(os.Stdin); err != nil {
		t.Fatal(err)
	}
	// Shutting the clients down would wait for nodes that are gone.
	os.Exit(0)
}

func watch(s *scenario, name string) {
	instance := func(role string) producer.Option { return producer.WithInstanceName(name + role) }
	go report(name+" plain", s.producer(instance("plain")), "plain", 0)
	ordered := s.producer(instance("ordered"), producer.WithQueueSelector(byFlag{}))
	for key := range int32(3) {
		go report(fmt.Sprintf("%s ordered/%d", name, key), ordered, "ordered", key)
	}

	c, err := rocketmq.NewPushConsumer(s.consumerOptions(consumer.WithInstance(name + "consumer"))...)
	s.ok(err)
	s.ok(c.Subscribe("feed", consumer.MessageSelector{},
		func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			fmt.Printf("%s consumer/%s ok\n", name, messages[0].Queue.BrokerName)
			return consumer.ConsumeSuccess, nil
		}))
	s.start(c)
}

func report(stream string, p rocketmq.Producer, topic string, key int32) {
	for {
		message := primitive.NewMessage(topic, make([]byte, 100))
		message.Flag = key
		result, err := p.SendSync(ctx, message)
		if err == nil && result.Status != primitive.SendOK {
			err = fmt.Errorf("status %d", result.Status)
		}
		if err == nil {
			fmt.Println(stream, "ok")
		} else {
			fmt.Println(stream, "failed", strings.ReplaceAll(err.Error(), "\n", " "))
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// byFlag keeps a key to its queue as the hash selector does, and lets the sender choose which.
type byFlag struct{}

func (byFlag) Select(message *primitive.Message, queues []*primitive.MessageQueue, _ string) *primitive.MessageQueue {
	return queues[message.Flag]
}
